"""What each known agent needs in order to work, and to ask before it acts."""
