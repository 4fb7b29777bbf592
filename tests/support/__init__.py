"""What the tests share: small experiments, rigs, and slow but obvious twins of the product's maths."""
