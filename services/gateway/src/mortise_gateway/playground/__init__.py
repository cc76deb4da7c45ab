"""The playground: a web page for the API, as static files."""
