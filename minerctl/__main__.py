from minerctl.cli import main

raise SystemExit(main())
