"""Running czsl models at scale."""
