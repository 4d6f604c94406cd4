"""One module for each part of the console, with its views, its small forms and its `urls`."""
