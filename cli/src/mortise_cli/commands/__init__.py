"""One module for each subcommand. A service is imported only once its command runs."""
