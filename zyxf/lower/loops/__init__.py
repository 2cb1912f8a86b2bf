"""What is done to loops and branches before they are scheduled."""
