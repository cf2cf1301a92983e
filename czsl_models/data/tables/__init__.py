"""Reading and writing tables of any format. Their cells stay text; `readers` gives them their meaning."""
