"""timm backbones, token dropping and foreign checkpoints."""
