"""One module for each command. `cli` finds the command by its name, which must be the module's."""
