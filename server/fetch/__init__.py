"""`flwr server fetch`: TCIA's public scans, from the Imaging Data Commons (IDC)."""
