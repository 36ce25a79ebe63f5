"""The Feast repository that `tiffin init` copies into a workspace."""
