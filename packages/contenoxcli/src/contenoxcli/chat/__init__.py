"""`contenox chat`: a conversation with one live agent."""
