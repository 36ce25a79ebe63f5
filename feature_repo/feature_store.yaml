project: tiffin
