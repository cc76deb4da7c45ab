"""Wire forms. Each dialect decodes into the one `Request`, and encodes the one event stream."""
