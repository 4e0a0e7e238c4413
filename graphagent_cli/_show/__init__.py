"""The page that `graphagent show` prints."""
