"""The past of every channel, and the evidence of each alarm, for the page's charts."""
