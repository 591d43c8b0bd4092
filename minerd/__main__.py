from minerd.cli import main

raise SystemExit(main())
