//! What surrounds every page.

use maud::{DOCTYPE, Markup, html};
use tidelog_wire::batch::crc32c;

use super::text;
use super::visit::Visit;

pub struct Asset {
    pub name: &'static str,
    pub media_type: &'static str,
    pub text: &'static str,
}

macro_rules! asset {
    ($name:literal, $media_type:literal) => {
        Asset {
            name: $name,
            media_type: concat!($media_type, "; charset=utf-8"),
            text: include_str!(concat!("../../assets/", $name)),
        }
    };
}

pub static ASSETS: [Asset; 5] = [
    asset!("layout.css", "text/css"),
    asset!("parts.css", "text/css"),
    asset!("console.js", "text/javascript"),
    asset!("chart.js", "text/javascript"),
    asset!("icon.svg", "image/svg+xml"),
];

impl Asset {
    fn link(&self) -> String {
        format!("assets/{}?v={:08x}", self.name, crc32c(self.text.as_bytes()))
    }
}

pub struct Section {
    pub name: &'static str,
    pub link: &'static str,
    /// An SVG path in a square of 24.
    icon: &'static str,
}

static SECTIONS: [Section; 5] = [
    Section { name: "Groups", link: "./", icon: "M3 12h4l3-7 4 14 3-7h4" },
    Section { name: "Topics", link: "topics", icon: "M4 6h16M4 12h16M4 18h10" },
    Section { name: "Nodes", link: "nodes", icon: "M4 4h16v6H4zM4 14h16v6H4zM8 7h.1M8 17h.1" },
    Section { name: "Alerts", link: "alerts", icon: "M4 17h16l-2-3v-4a6 6 0 0 0-12 0v4zM10 21h4" },
    Section { name: "Skips", link: "skips", icon: "M5 5l10 7-10 7zM19 5v14" },
];

impl Section {
    pub fn of(path: &str) -> &'static Self {
        SECTIONS.iter().find(|section| path.starts_with(section.link)).unwrap_or(&SECTIONS[0])
    }
}

#[derive(Default)]
pub struct Page {
    pub title: String,
    /// The name and link of the page between its section and it.
    pub parent: Option<(String, String)>,
    /// Beside the title.
    pub badge: Markup,
    pub summary: Markup,
    pub actions: Markup,
    pub body: Markup,
    /// Whether the script keeps it up to date.
    pub is_live: bool,
}

impl Page {
    pub fn new(title: &str, body: Markup) -> Self {
        Self { title: text::name(title), body, ..Self::default() }
    }

    pub fn live(title: &str, summary: Markup, body: Markup) -> Self {
        Self { summary, is_live: true, ..Self::new(title, body) }
    }

    pub fn render(&self, visit: &Visit) -> Markup {
        let [layout, parts, script, chart, icon] = ASSETS.each_ref().map(Asset::link);
        let section = Section::of(&visit.path);
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    base href=(visit.root());
                    title { (self.title) " · Tidelog" }
                    link rel="icon" href=(icon);
                    link rel="stylesheet" href=(layout);
                    link rel="stylesheet" href=(parts);
                    script src=(script) {}
                    script src=(chart) defer {}
                }
                body {
                    a.skip href={ (visit.with(&[])) "#main" } { "Skip to the content" }
                    (self.sidebar(visit, section, &icon))
                    main #main tabindex="-1" data-live[self.is_live] {
                        header.top {
                            @if visit.path.contains('/') {
                                nav.crumbs aria-label="Breadcrumbs" {
                                    a href=(section.link) { (section.name) }
                                    @if let Some((name, link)) = &self.parent {
                                        a href=(link) { (text::name(name)) }
                                    }
                                }
                            }
                            .title { h1 { (self.title) } (self.badge) }
                            .actions { (self.actions) }
                            p.summary { (self.summary) }
                        }
                        (self.body)
                    }
                }
            }
        }
    }

    fn sidebar(&self, visit: &Visit, current: &Section, icon: &str) -> Markup {
        html! {
            aside.side {
                a.brand href="./" { img src=(icon) alt="" width="26" height="26"; "Tidelog" }
                nav aria-label="Sections" {
                    @for (place, section) in SECTIONS.iter().enumerate() {
                        a href=(section.link) aria-keyshortcuts=(place + 1)
                            aria-current=[(section.name == current.name).then_some("page")] {
                            svg viewBox="0 0 24 24" aria-hidden="true" { path d=(section.icon) {} }
                            (section.name)
                            kbd aria-hidden="true" { (place + 1) }
                        }
                    }
                }
                footer {
                    .switches {
                        @if self.is_live { button #live type="button" aria-pressed="true" { "Live" } }
                        button #theme type="button" { "Theme" }
                    }
                    p {
                        strong { (text::name(&visit.site.settings.cluster_name)) }
                        @match visit.site.source.node_id() {
                            Some(id) => { " · node " (id) }
                            None => " · read-only monitor",
                        }
                    }
                    @if let Some(principal) = &visit.site.principal { p { "Logged in as " (text::name(principal.name())) } }
                    p { "Times are UTC · " a href="api/v1/" { "API" } " · v" (env!("CARGO_PKG_VERSION")) }
                }
            }
        }
    }
}
