from coordkit.recipes.work import offering_hold

__all__ = ["offering_hold"]
