"""Networks as functions of tensors, shared by the policy families."""
