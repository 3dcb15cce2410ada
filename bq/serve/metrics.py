"""The endpoint's Prometheus metrics. They live in the ingress, through which every document passes."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from bq.serve.messages import Answer

SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 50, 100, 250)
DOCUMENTS = (1, 2, 4, 8, 16, 32, 64, 128, 256)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self.requests = Counter("bq_requests", "HTTP requests", ["route", "status"], registry=registry)
        self.errors = Counter("bq_errors", "Requests refused (4xx) or failed (5xx)", ["kind"], registry=registry)
        self.seconds = Histogram("bq_request_seconds", "Time to answer", ["route"], buckets=SECONDS, registry=registry)
        self.batch_size = Histogram("bq_batch_size", "Each document's batch", buckets=DOCUMENTS, registry=registry)
        self.queued = Gauge("bq_queued_documents", "Documents accepted and not yet answered", registry=registry)
        self.documents = Counter("bq_documents", "Documents summarized", ["finish_reason"], registry=registry)
        self.tokens = Counter("bq_tokens", "Tokens read, dropped and written", ["kind"], registry=registry)
        self.truncations = Counter("bq_truncations", "Documents longer than the model reads", registry=registry)
        for kind in ("4xx", "5xx"):
            self.errors.labels(kind)  # so that their rates exist before the first error

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self.requests.labels(route, status).inc()
        self.seconds.labels(route).observe(seconds)
        if status >= 400:
            self.errors.labels(f"{status // 100}xx").inc()

    def count_answer(self, answer: Answer) -> None:
        summary = answer.summary
        self.documents.labels(summary.finish_reason).inc()
        self.truncations.inc(summary.tokens_dropped > 0)
        self.tokens.labels("read").inc(summary.tokens_read)
        self.tokens.labels("dropped").inc(summary.tokens_dropped)
        self.tokens.labels("written").inc(summary.tokens_written)
        if answer.batch_size:
            self.batch_size.observe(answer.batch_size)
