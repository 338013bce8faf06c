"""One module per rule. A step's key covers its module and all that it imports."""
