"""Works out from examples how JSON documents are laid out, whether they are messages or the lines of a file."""
