"""The HTML report: Python gathers bounded data, and the page's scripts draw it."""
