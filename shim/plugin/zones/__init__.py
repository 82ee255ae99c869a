"""`zones`: what each zone really has free, and what a pod can have of that."""
