//! A server's result in the form that the model gets.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};

use crate::context::{Image, ToolResult};
use crate::tools::image_type;

const LARGEST_IMAGE_BYTES: usize = 5_000_000;
const MOST_IMAGES: usize = 8;

pub fn present(answer: CallToolResult, takes_images: bool) -> ToolResult {
    let mut result = ToolResult { failed: answer.is_error == Some(true), ..ToolResult::default() };
    let has_text = answer.content.iter().any(|block| matches!(block, ContentBlock::Text(_)));
    let mut parts = Vec::new();
    for block in answer.content {
        parts.push(match block {
            ContentBlock::Text(text) => text.text,
            ContentBlock::Image(image) => match checked(image.data) {
                Some(image) if takes_images && result.images.len() < MOST_IMAGES => {
                    result.images.push(image);
                    "[An image]".into()
                }
                _ => "[An image that can't be shown]".into(),
            },
            ContentBlock::ResourceLink(link) => format!("[{}]({})", link.name, link.uri),
            ContentBlock::Resource(embedded) => match embedded.resource {
                ResourceContents::TextResourceContents { uri, text, .. } => format!("{uri}:\n{text}"),
                _ => "[A binary resource that can't be shown]".into(),
            },
            _ => "[Audio or other content that can't be shown]".into(),
        });
    }
    // Servers repeat structured content as text, for clients that don't read it.
    parts.extend(answer.structured_content.filter(|_| !has_text).map(|content| content.to_string()));
    result.text = if parts.is_empty() { "The tool returned nothing.".into() } else { parts.join("\n") };
    result
}

/// A provider that refused an image would refuse every later request too, so its label isn't taken on trust.
fn checked(base64: String) -> Option<Image> {
    let media_type = image_type(&STANDARD.decode(&base64).ok()?)?.into();
    (base64.len() <= LARGEST_IMAGE_BYTES).then_some(Image { media_type, base64 })
}
