"""Tables and images, from files to arrays. Nothing here imports a framework."""
