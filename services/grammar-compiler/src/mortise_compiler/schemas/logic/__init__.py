"""Boolean algebra on schemas: from a document to the few plain shapes that each of its values can take."""
