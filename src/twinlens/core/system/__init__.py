"""The machine: its devices, processes, disks, console and clock."""
