"""What a node uses and hands out of its machine: cgroups, room, volumes, images and programs."""
