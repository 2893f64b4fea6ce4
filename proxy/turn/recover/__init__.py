"""After a fault: ask again, and then give up."""
