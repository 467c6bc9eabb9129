"""Operations on records, and the one way to run a chain of them."""
