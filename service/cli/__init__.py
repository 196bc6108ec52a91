"""The `dlmsvdd` command. Modules here import torch only inside a command, so that help is instant."""
