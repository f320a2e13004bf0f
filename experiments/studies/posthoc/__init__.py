"""What the studies of finished predictions share: sources, options, folder and page parts."""
