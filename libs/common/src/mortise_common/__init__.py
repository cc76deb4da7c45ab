"""What every service needs: errors, the model spec, logging, start and drain."""
