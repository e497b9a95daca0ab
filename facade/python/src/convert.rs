//! Python's values as Rust's, and back.

use std::time::Duration;

use anymq::{Error, ErrorKind, HeaderValue};
use pyo3::{
    IntoPyObjectExt,
    exceptions::{PyOverflowError, PyTypeError, PyValueError},
    prelude::*,
    types::{PyBool, PyBytes, PyDelta, PyDict, PyString},
};
use serde_json::value::RawValue;

/// A value that was made without the GIL, and becomes an object once Python takes it.
pub(crate) type Deferred = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

pub(crate) fn defer<T: for<'py> IntoPyObject<'py> + Send + 'static>(value: T) -> Deferred {
    Box::new(|py| value.into_py_any(py))
}

/// The value, or the exception to raise.
pub(crate) fn defer_result<T: for<'py> IntoPyObject<'py> + Send + 'static>(
    result: anymq::Result<T>,
) -> Deferred {
    result.map_or_else(|error| Box::new(|_: Python<'_>| Err(exception(error))) as Deferred, defer)
}

/// The exception of the error's kind, from `anymq.errors`. It needs the GIL.
pub(crate) fn exception(error: Error) -> PyErr {
    let kind = format!("{:?}", error.kind());
    let place = (error.operation(), error.topic(), error.broker_code());
    let arguments = (kind, error.message(), error.code(), error.is_temporary(), error.may_be_stored(), place);
    Python::attach(|py| {
        let made = py.import("anymq.errors").and_then(|errors| errors.call_method1("_of_kind", arguments));
        made.map_or_else(|failure| failure, PyErr::from_value)
    })
}

pub(crate) fn wrong_type(value: &Bound<'_, PyAny>, wanted: &str) -> PyErr {
    let found = value.get_type().name().map(|name| name.to_string()).unwrap_or_default();
    PyTypeError::new_err(format!("expected {wanted}, not {found}"))
}

/// Reads a `timedelta`, or a number of seconds. Infinity is the longest time there is.
pub(crate) fn duration(value: &Bound<'_, PyAny>) -> PyResult<Duration> {
    let seconds = if value.is_instance_of::<PyDelta>() {
        value.call_method0("total_seconds")?.extract()?
    } else {
        let number = value.extract::<f64>().ok().filter(|_| !value.is_instance_of::<PyBool>());
        number.ok_or_else(|| wrong_type(value, "seconds or a timedelta"))?
    };
    if seconds.is_nan() || seconds < 0.0 {
        return Err(PyValueError::new_err(format!("expected zero seconds or more, not {seconds}")));
    }
    Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

/// Reads any iterable of `str`. One `str` would pass for its characters.
pub(crate) fn texts(value: &Bound<'_, PyAny>) -> PyResult<Vec<String>> {
    if value.is_instance_of::<PyString>() {
        return Err(wrong_type(value, "a list of str"));
    }
    value.try_iter()?.map(|item| item?.extract()).collect()
}

/// Reads a mapping of names to `str` or `bytes`.
pub(crate) fn headers(value: &Bound<'_, PyAny>) -> PyResult<Vec<(String, HeaderValue)>> {
    let items = value.call_method0("items").map_err(|_| wrong_type(value, "a dict"))?;
    let mut headers = Vec::new();
    for item in items.try_iter()? {
        let (name, value): (String, Bound<'_, PyAny>) = item?.extract()?;
        let value = if let Ok(text) = value.cast::<PyString>() {
            text.to_str()?.into()
        } else if let Ok(bytes) = value.cast::<PyBytes>() {
            bytes.as_bytes().into()
        } else {
            return Err(wrong_type(&value, &format!("str or bytes for {name:?}")));
        };
        headers.push((name, value));
    }
    Ok(headers)
}

/// Applies keyword arguments to a builder. `apply` gives none for a name that it does not know. An argument that is `None` counts
/// as left out, and an error names its argument.
pub(crate) fn apply_options<B>(
    mut builder: B,
    options: Option<&Bound<'_, PyDict>>,
    apply: impl Fn(B, &str, &Bound<'_, PyAny>) -> PyResult<Option<B>>,
) -> PyResult<B> {
    for (name, value) in options.into_iter().flatten().filter(|(_, value)| !value.is_none()) {
        let name: &str = name.extract()?;
        let applied = apply(builder, name, &value).map_err(|error| naming(name, &error, value.py()))?;
        builder =
            applied.ok_or_else(|| PyTypeError::new_err(format!("unexpected keyword argument {name:?}")))?;
    }
    Ok(builder)
}

fn naming(argument: &str, error: &PyErr, py: Python<'_>) -> PyErr {
    let text = format!("argument {argument:?}: {}", error.value(py));
    if error.is_instance_of::<PyTypeError>(py) {
        PyTypeError::new_err(text)
    } else if error.is_instance_of::<PyValueError>(py) || error.is_instance_of::<PyOverflowError>(py) {
        PyValueError::new_err(text)
    } else {
        error.clone_ref(py)
    }
}

/// JSON text. Python encodes and decodes it, so that numbers of any size pass unchanged.
pub(crate) type Json = Box<RawValue>;

pub(crate) fn json(bytes: &[u8]) -> PyResult<Json> {
    let not_json =
        |error| exception(Error::new(ErrorKind::InvalidMessage, format!("the payload is not JSON: {error}")));
    serde_json::from_slice(bytes).map_err(not_json)
}
