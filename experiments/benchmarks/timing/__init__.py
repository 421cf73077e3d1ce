"""What times contenders against each other, each in a process of its own."""
