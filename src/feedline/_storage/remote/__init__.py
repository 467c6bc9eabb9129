"""Objects in buckets and on servers. Nothing here imports a client before it is needed."""
