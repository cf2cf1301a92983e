"""From a source, such as a table or a tree of folders, to a listing of pictures with their labels."""
