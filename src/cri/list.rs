//! The list calls, written once for containers and sandboxes.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use prost::Message;
use tonic::{Code, Status};
use tower::ServiceExt;

use super::decode::wire_size;
use super::error::{Error, ErrorKind, Limit};
use super::known::Known;
use super::record::{Filter, Record};
use super::reply::{ReplyReader, Unreadable, frame};
use super::runtime::Runtime;
use crate::model::CAP;
use crate::text::size;

#[allow(dead_code, reason = "the reply is read without its message type")]
mod wire {
    include!(concat!(env!("OUT_DIR"), "/runtime.v1.rs"));
}

struct Call<R: Record> {
    filter: Filter<R>,
    /// For each message of the reply.
    limit: u64,
    gzip: bool,
    stream: bool,
}

impl<R: Record> Call<R> {
    /// It fails as soon as the reply's length is known, unless the list is empty.
    fn for_the_length(gzip: bool) -> Self {
        Self { filter: Filter::all(), limit: 0, gzip, stream: false }
    }

    fn name(&self) -> &'static str {
        if self.stream { R::STREAM_CALL } else { R::LIST_CALL }
    }

    fn request(&self) -> Result<http::Request<tonic::body::Body>, tower::BoxError> {
        let message = wire::ListRequest { filter: R::encode_filter(&self.filter).into() }.encode_to_vec();
        let mut request = http::Request::post(format!("/runtime.v1.RuntimeService/{}", self.name()))
            .header("content-type", "application/grpc")
            .header("te", "trailers");
        if self.gzip {
            // A Go server compresses its reply only if the request was compressed.
            request = request.header("grpc-encoding", "gzip").header("grpc-accept-encoding", "gzip");
        }
        Ok(request.body(tonic::body::Body::new(Full::new(Bytes::from(frame(&message, self.gzip)?))))?)
    }
}

/// How the single reply of a list call is sent, and how large it may be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReplyFormat {
    /// Kubelet's own: uncompressed, and at most [`CAP`].
    Capped,
    /// Uncompressed, up to `runtime.max_message_size`.
    Larger,
    /// Compressed, and up to `runtime.max_message_size` once inflated.
    Gzip,
}

impl Runtime {
    /// One call with kubelet's own limit.
    pub async fn list<R: Record>(&self, filter: Filter<R>) -> Result<Vec<Arc<R>>, Error> {
        self.list_as(ReplyFormat::Capped, filter, &Known::NONE).await
    }

    /// The size of kubelet's own call, on either side of the cap.
    pub async fn list_size<R: Record>(&self) -> Option<u64> {
        match self.each_item(Call::<R>::for_the_length(false), |_| {}).await {
            Ok(_) => Some(0),
            Err(Error { kind: ErrorKind::TooLarge { size, .. }, .. }) => size,
            Err(_) => None,
        }
    }

    /// Whether the runtime would send the whole list compressed.
    pub async fn sends_compressed<R: Record>(&self) -> Result<bool, Error> {
        match self.each_item(Call::<R>::for_the_length(true), |_| {}).await {
            Ok(_) | Err(Error { kind: ErrorKind::TooLarge { limit: Limit::Receiving, .. }, .. }) => Ok(true),
            Err(error) if matches!(error.kind, ErrorKind::Timeout | ErrorKind::Unreachable) => Err(error),
            Err(_) => Ok(false),
        }
    }

    pub async fn list_as<R: Record>(
        &self,
        format: ReplyFormat,
        filter: Filter<R>,
        known: &Known<'_, R>,
    ) -> Result<Vec<Arc<R>>, Error> {
        let limit = if format == ReplyFormat::Capped { CAP } else { self.limits.message_size };
        Ok(self.records(Call { filter, limit, gzip: format == ReplyFormat::Gzip, stream: false }, known).await?.0)
    }

    /// The whole list as a stream of batches, and the most records in one. A stream that breaks gives an error.
    pub async fn stream<R: Record>(&self, known: &Known<'_, R>) -> Result<(Vec<Arc<R>>, usize), Error> {
        self.records(Call { filter: Filter::all(), limit: CAP, gzip: false, stream: true }, known).await
    }

    /// Past `runtime.max_records` the rest is only measured, so that nobody has to ask again for the size.
    async fn records<R: Record>(&self, call: Call<R>, known: &Known<'_, R>) -> Result<(Vec<Arc<R>>, usize), Error> {
        let (name, mut records, mut count, mut bytes) = (call.name(), Ok(Vec::new()), 0, 0);
        let visit = |item: &[u8]| {
            (count, bytes) = (count + 1, bytes + wire_size(item.len()));
            if let Some(held) = records.as_mut().ok().filter(|_| count <= self.limits.records) {
                match known.record(item, &self.label_keys) {
                    Ok(record) => held.push(record),
                    Err(error) => records = Err(error),
                }
            }
        };
        let batch = self.each_item(call, visit).await?;
        self.check_count(name, count, Some(bytes))?;
        Ok((records.map_err(|error| self.error(ErrorKind::Other, name, &error.to_string()))?, batch))
    }

    /// The items count only if this ends without an error: a short list must never pass for a whole one.
    /// Returns the most items in one message.
    async fn each_item<R: Record>(&self, call: Call<R>, mut visit: impl FnMut(&[u8])) -> Result<usize, Error> {
        let mut reader = ReplyReader::new(call.limit);
        let exchange = async {
            let request = call.request().map_err(Status::from_error)?;
            let response = self.channel.clone().oneshot(request).await;
            let (head, mut body) = response.map_err(|error| Status::from_error(error.into()))?.into_parts();
            // A call that fails at once has its status in the headers.
            let mut status = Status::from_header_map(&head.headers);
            while let Some(frame) = body.frame().await.transpose()? {
                status = frame.trailers_ref().and_then(Status::from_header_map).or(status);
                if let Some(Err(unreadable)) = frame.data_ref().map(|data| reader.push(data, &mut visit)) {
                    return Ok(Err(unreadable));
                }
                // The watch shares this thread.
                tokio::task::coop::consume_budget().await;
            }
            match status.unwrap_or_else(|| Status::unknown("the reply ended without a status")) {
                status if status.code() == Code::Ok => Ok(Ok(())),
                status => Err(status),
            }
        };
        match self.within(self.limits.timeout, call.name(), exchange).await? {
            Ok(()) if reader.whole_messages().is_some_and(|messages| call.stream || messages == 1) => Ok(reader.batch),
            Err(Unreadable::TooLarge(bytes)) => {
                let kind = ErrorKind::TooLarge { size: bytes, limit: Limit::Receiving };
                Err(self.error(kind, call.name(), &format!("the reply is larger than {}", size(call.limit))))
            }
            _ => Err(self.error(ErrorKind::Other, call.name(), "the reply is not a whole list")),
        }
    }
}
