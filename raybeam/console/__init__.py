"""What the commands print: progress, tables, labelled text and pictures."""
