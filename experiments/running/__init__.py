"""What a run of either model needs: its folder, lock, hosts, clock and versions."""
