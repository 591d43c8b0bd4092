"""The adapters, a module for each program. `minerd.fleet.adapter` says what one must do."""
