FROM python:3.12-slim AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY proxy proxy
COPY repair repair
RUN python -m venv /opt/toolmend \
 && /opt/toolmend/bin/pip install --no-cache-dir -c constraints.txt .

FROM python:3.12-slim
RUN useradd --uid 10001 --create-home toolmend \
 && install -d -o toolmend /var/lib/toolmend
COPY --from=build /opt/toolmend /opt/toolmend
COPY profiles.yaml /etc/toolmend/profiles.yaml
ENV PATH=/opt/toolmend/bin:$PATH \
    TOOLMEND_HOST=0.0.0.0 \
    TOOLMEND_PORT=8787 \
    XDG_CONFIG_HOME=/etc \
    XDG_STATE_HOME=/var/lib
USER 10001
WORKDIR /home/toolmend
VOLUME /var/lib/toolmend
EXPOSE 8787
HEALTHCHECK --interval=30s --timeout=5s CMD ["python", "-c", "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ['TOOLMEND_PORT'])); c.request('GET', '/_toolmend/health'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["toolmend"]
CMD ["serve"]
