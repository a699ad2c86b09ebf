"""Code mode's two tools. They stand above `Gate`, since a program's calls pass it again."""
