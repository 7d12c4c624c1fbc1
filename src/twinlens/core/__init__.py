"""Settings without torch; devices, processes, disks and the console."""
