"""What holds of a kernel in every launch. Only this may justify a rewrite."""
