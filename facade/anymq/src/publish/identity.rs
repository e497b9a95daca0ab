//! The names that publishing writes into a message.

/// Who publishes.
pub(crate) struct Identity {
    pub(crate) app_id: String,
    /// `<host>-<process id>-<random>`
    pub(crate) instance: String,
}

impl Identity {
    /// Without an `app_id`, the application is named after its executable.
    pub(crate) fn new(app_id: Option<&str>) -> Self {
        let host = hostname::get().unwrap_or_default();
        let random = fastrand::u32(..1 << 24);
        Self {
            app_id: app_id.map_or_else(executable_name, String::from),
            instance: format!("{}-{}-{random:06x}", host.to_string_lossy(), std::process::id()),
        }
    }
}

fn executable_name() -> String {
    let path = std::env::current_exe().unwrap_or_default();
    path.file_stem().map_or("anymq".into(), |stem| stem.to_string_lossy().into_owned())
}

/// A random UUID.
pub(crate) fn new_id() -> String {
    uuid::Uuid::new_v4().hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()).to_owned()
}
