"""The server of `graphagent ui`: the page, its answers from the index, and the receiver."""
