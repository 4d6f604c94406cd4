"""The browser console. Pages read rows, and their forms call the same actions as the API."""
