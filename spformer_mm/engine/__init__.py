"""What mmengine's Runner needs to train and test safely."""
