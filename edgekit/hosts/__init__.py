"""Put files, run commands and get files, here or elsewhere."""
