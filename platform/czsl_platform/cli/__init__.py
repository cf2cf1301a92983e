"""The `czsl` command. Heavy libraries are imported only once a command line is known to be right."""
