"""What each verb returns. The fields are the keys of `--json`."""
