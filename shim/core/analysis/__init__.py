"""What the commands conclude from a snapshot: free room, faults and admission."""
